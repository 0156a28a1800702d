# python -m zoo sweep configs/cartpole_sweep.yaml
experiment: zoo.classic_control.cartpole.config
exp_name: runs/cartpole-sweep
seeds: [0, 1]
samples: 2
fixed:
  max_env_step: 24_000
search:
  policy.td_steps: [3, 30]
  policy.learning_rate: {log_uniform: [3e-4, 1e-2]}
