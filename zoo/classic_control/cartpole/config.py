"""Balance CartPole-v1. `policy.type` takes any algorithm with a learned model."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/cartpole",
    max_env_step=60_000,
    env=dict(env_id="CartPole-v1", stop_value=475, collector_env_num=32, evaluator_env_num=100),
    policy=dict(
        model=dict(
            hidden_size=64,
            latent_state_dim=32,
            lstm_hidden_size=32,
            value_bins=21,
            value_head_hidden_channels=[64],
            policy_head_hidden_channels=[64],
        ),
        num_simulations=8,
        eval_num_simulations=4,
        num_unroll_steps=2,
        discount_factor=0.995,  # a slow drift takes hundreds of steps to reach the edge
        td_steps=30,
        batch_size=64,
        learning_rate=5e-3,
        replay_ratio=0.08,
        random_collect_steps=1_000,
        decay_steps=25_000,
        eps=dict(decay=5_000),
        eval_freq=350,
        average_update_theta=0.02,
        learn=dict(),  # DI-engine's `serial_pipeline` reads it before it applies any defaults
    ),
)

create_config = EasyDict(
    env=dict(type="cartpole_lightzero", import_names=["zoo.classic_control.cartpole.envs.cartpole_lightzero_env"]),
    env_manager=dict(type="base"),
    policy=dict(type="gumbel_muzero", import_names=["lzero_ext.policy"]),
)

if __name__ == "__main__":
    from lzero_ext.cli import run_preset

    run_preset(main_config, create_config)
