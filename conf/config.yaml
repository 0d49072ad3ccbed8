# What all agents share. A recipe in agent/ suits any plant, and tuned/ has what was tuned on one.
defaults:
  - _self_
  - agent: via_point
  - optional preset: ${agent}-${env}  # in a user's --config-dir
  - experiment: null
  - override hydra/job_logging: none

seed: 0
num_runs: 10
trials: null
steps: null
log_every: null
check_every: null
checks: true
check_share: null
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
  run:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S_%f}_${oc.select:experiment.paper,${hydra.runtime.choices.agent}}
  sweep:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S_%f}_sweep
  help:
    template: |
      viatorch: learn smooth motor control.

        python train.py agent=NAME [KEY=VALUE ...]     (once installed: viatorch agent=NAME ...)
        python train.py experiment=miyamoto2004        all of a paper's results, in report.md; also kimura1999
        python train.py resume=FOLDER [trials=MORE]    go on with a stopped or a finished run
        python train.py --multirun agent.critic.lr=0.1,0.3
        python train.py compare FOLDER FOLDER ...      a table and a plot of finished runs

      Agents
      ${viatorch.agents:}

      Common keys
        seed, num_runs      run i has seed `seed + i`
        trials or steps     the length of a run, in episodes or in plant samples
        env                 miyamoto, kimura, pendulum, mountain_car, `gym env.id=ID`, or `own env._target_=CLASS`
        checks              false leaves out the noise-free checks, so the plant takes no other step
        engine              compiled, or eager to debug
        threads             runs at a time; by default one a core
        figures             false skips the pictures
        checkpoint_seconds  the time between checkpoints
        hydra.run.dir       the run folder; by default a new one under runs/

      Every key of an agent:  python train.py agent=NAME --cfg job
      Curves:                 tensorboard --logdir runs
