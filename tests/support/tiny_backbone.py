"""Image models in Hugging Face's format, with random weights, that load in a moment."""

import torch


def save_backbone(folder, kind="dinov2", seed=0):
    import transformers

    vit = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 4}
    settings = {
        "dinov2": vit | {"image_size": 16},
        "vit": vit | {"image_size": 16, "intermediate_size": 8},
        "resnet": {"embedding_size": 4, "hidden_sizes": [16], "depths": [1]},
    }
    config = transformers.AutoConfig.for_model(kind, **settings[kind])
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
    return folder
