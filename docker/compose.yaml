name: nica

x-common: &common
  user: ${NICA_USER:-1000:1000}
  init: true
  # NCCL's ranks talk through shared memory, of which Docker gives 64 MB.
  shm_size: 8gb
  # Time to finish a step and save it.
  stop_grace_period: 2m
  environment:
    # A key goes only together with its server, or W&B would send it to the public one.
    - WANDB_API_KEY
    - WANDB_BASE_URL
    - WANDB_ENTITY
    - WANDB_MODE
    - WANDB_RUN_GROUP
  volumes:
    - ${NICA_DATA:-../data}:/work/data
    - ${NICA_RUNS:-../runs}:/work/runs
    - cache:/cache

services:
  gpu:
    <<: *common
    image: nica-lightning:gpu
    build:
      context: ..
      dockerfile: docker/Dockerfile
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
  cpu:
    <<: *common
    image: nica-lightning:cpu
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        TORCH_INDEX: https://download.pytorch.org/whl/cpu

volumes:
  cache:
