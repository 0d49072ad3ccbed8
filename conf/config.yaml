# What all agents share. Each file in agent/ brings its plant, its length and its number of runs.
defaults:
  - _self_
  - agent: via_point
  - optional preset: ${agent}-${env}
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: default

seed: 0
num_runs: 10
trials: null
steps: null
log_every: null
check_every: null
restart_after: null
restart_at_bump: false
engine: compiled
threads: null
figures: true
checkpoint_seconds: 30
resume: null
allow: []
plant: null  # filled in from `env`, for the agent's keys to refer to: see docs/agents.md

hydra:
  output_subdir: null
  job:
    chdir: false
  run:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S_%f}_${oc.select:experiment.paper,${hydra.runtime.choices.agent}}
  sweep:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S_%f}_sweep
    subdir: ${hydra.job.num}
  help:
    template: |
      viatorch: learn smooth motor control.

        python train.py agent=NAME [KEY=VALUE ...]     (once installed: viatorch agent=NAME ...)
        python train.py experiment=miyamoto2004        all of a paper's results, in report.md; also kimura1999
        python train.py resume=FOLDER [trials=MORE]    go on with a stopped or a finished run
        python train.py --multirun agent.critic.lr=0.1,0.3
        python train.py compare FOLDER FOLDER ...      a table and a plot of finished runs

      Agents
        via_point         Miyamoto et al. 2004: via-points joined by minimum-jerk curves (the default)
        via_point_eq12    the same, with a critic that learns at each sample
        fixed_interval    its baseline, which decides every agent.interval samples
        kimura            Kimura & Kobayashi 1999: boxes with local linear controllers; also kimura_6x6
        q_learning        its baseline; also q_learning_12x6
        via_point_auto    needs no settings and no ranges, and finds its own timing
        via_point_fast    tuned to need few plant steps
        via_point_smooth  tuned for the least jerk
        kimura_fast       tuned to need few plant steps

      Common keys
        seed, num_runs      run i has seed `seed + i`
        trials or steps     the length of a run, in episodes or in plant samples
        env                 miyamoto, kimura, pendulum, mountain_car, `gym env.id=ID`, or `own env._target_=CLASS`
        engine              compiled, or eager to debug
        threads             runs at a time; by default one a core
        figures             false skips the pictures
        checkpoint_seconds  the time between checkpoints
        hydra.run.dir       the run folder; by default a new one under runs/

      Every key of an agent:  python train.py agent=NAME --cfg job
      Curves:                 tensorboard --logdir runs
