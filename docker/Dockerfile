# PyPI's torch brings its own CUDA libraries, so the host needs only a driver: 580 or newer for
# its CUDA 13. For drivers from 525: --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cu126
# For a small image without them: --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cpu
FROM python:3.12-slim

# For --model.compile.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*

ARG TORCH_INDEX=https://pypi.org/simple
RUN pip install --no-cache-dir --index-url "$TORCH_INDEX" torch torchvision

COPY pyproject.toml README.md LICENSE /src/
COPY configs /src/configs
COPY nica_lightning /src/nica_lightning
RUN pip install --no-cache-dir "/src[pretrained,signals,tiff]"

# Open to any user, since Compose runs the image as the owner of the host's folders.
RUN useradd --uid 1000 nica && install -d -m 1777 /home/nica /cache /work
ENV HOME=/home/nica USER=nica NICA_CACHE_DIR=/cache HF_HOME=/cache/huggingface
USER 1000
WORKDIR /work

ENTRYPOINT ["nica"]
CMD ["--help"]
