# All the results of Miyamoto et al. 2004. Each study is one command's overrides, and gets a run folder of its own.
paper: miyamoto2004
studies:
  via_point: [agent=via_point]
  eq12: [agent=via_point_eq12]
  interval_1: [agent=fixed_interval, agent.interval=1]
  interval_5: [agent=fixed_interval, agent.interval=5]
  interval_10: [agent=fixed_interval, agent.interval=10]
  interval_15: [agent=fixed_interval, agent.interval=15]
  short_pole: [agent=via_point, env.length=0.25]
  long_pole: [agent=via_point, env.length=0.5]
  shortened_pole: [agent=via_point, env.later_length=0.25, trials=10000, "env.change_after='${half:${trials}}'"]
  lengthened_pole: [agent=via_point, env.later_length=0.5, trials=10000, "env.change_after='${half:${trials}}'"]
