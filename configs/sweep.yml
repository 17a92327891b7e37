# Manring and Huang's question: must the sources have a kink, and the activation be analytic?
# Run it here with `nica sweep sweep.yml --run_dir DIR`, or give it to `wandb sweep`.
name: kinks-and-activations
method: grid
metric:
  name: mcc
  goal: maximize
command:
  - nica
  - fit
  # The paper's recipe, so that every run has the same depth, solver and length.
  - --config=paper/table1.yaml
  - --model.solver=adam
  - --data.n_sources=5
  # It switches logging on. Under an agent, the sweep's own project takes its place.
  - --wandb_project=nica-sweep
  - --trainer.enable_progress_bar=false
  - ${args}
parameters:
  # The sources' own distribution, and the one that the model assumes: with a kink and without.
  data.prior:
    values: [laplace, logistic]
  model.prior:
    values: [laplace, logistic]
  # Two analytic activations, and two with corners.
  model.activation:
    values: [tanh, softplus, leaky_relu, leaky_hard_tanh]
  data.mixing:
    values: [A, B]
  data.seed:
    values: [0, 1, 2]
