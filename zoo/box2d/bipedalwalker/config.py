"""Train BipedalWalker-v3 to cross its course."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/walker",
    max_env_step=200_000,
    env=dict(
        collect_max_episode_steps=800,  # an agent that stands still wastes few steps
        reward_floor=-50,
        n_evaluator_episode=4,
    ),
    policy=dict(
        model=dict(hidden_size=96, latent_state_dim=32, value_limit=70, reward_unit=1),
        action_repeat=3,
        discount_factor=0.96,
        td_lambda=0.6,
        initial_reward_floor=-10,
        random_collect_steps=4_000,
        initial_sigma=0.8,
        final_sigma=0.4,
        # Random actions make it stumble, and priorities make it learn from each stumble.
        eps=dict(eps_greedy_exploration_in_collect=True, start=0.15, end=0.1),
        use_priority=True,
        priority_prob_beta=0.2,
        batch_size=256,
        reanalyze_ratio=0.25,
        replay_ratio=0.09375,
        learning_rate=3.5e-3,
        decay_steps=72_000,
        eval_freq=1_000,
    ),
)

create_config = EasyDict(
    env=dict(type="bipedalwalker", import_names=["zoo.box2d.bipedalwalker.envs.bipedalwalker_env"]),
    env_manager=dict(type="base"),
    policy=dict(type="sampled_gumbel_muzero", import_names=["lzero_ext.policy"]),
)

if __name__ == "__main__":
    from lzero_ext.cli import run_preset

    run_preset(main_config, create_config)
