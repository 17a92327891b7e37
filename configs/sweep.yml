# A W&B sweep, not a config for `nica fit`: wandb sweep --project NAME configs/sweep.yml
name: priors-and-activations
method: grid
metric:
  name: mcc
  goal: maximize
command:
  - nica
  - fit
  - --config=synthetic.yaml
  # It switches logging on. The sweep's own project takes its place.
  - --wandb_project=nica-sweep
  - --trainer.enable_progress_bar=false
  - ${args}
parameters:
  model.prior:
    values: [laplace, laplace_mixture, logistic, gaussian]
  model.activation:
    values: [learned, leaky_tanh, leaky_softplus, leaky_relu]
  seed_everything:
    values: [0, 1, 2]
