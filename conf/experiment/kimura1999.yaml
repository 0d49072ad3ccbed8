# All the results of Kimura & Kobayashi 1999. Each study is one command's overrides, and gets a run folder of its own.
paper: kimura1999
studies:
  5x5_normalised: [agent=kimura]
  6x6_normalised: [agent=kimura_6x6]
  5x5_box: [agent=kimura, agent.grid.units=box]
  6x6_box: [agent=kimura_6x6, agent.grid.units=box]
  5x5_si: [agent=kimura, agent.grid.units=si]
  6x6_si: [agent=kimura_6x6, agent.grid.units=si]
  q_10x5: [agent=q_learning]
  q_12x6: [agent=q_learning_12x6]
