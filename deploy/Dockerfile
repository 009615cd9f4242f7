# A Kubeflow notebook image with kale-rs. In the repository's root:
#
#   docker build -f deploy/Dockerfile -t registry.example/team-a/kale-rs-notebook .

ARG BASE=ghcr.io/kubeflow/kubeflow/notebook-servers/jupyter:v1.10.0

FROM rust:1.95-slim AS toolchain
RUN rustup component add rust-src

# Notebooks are compiled in the pod, so the toolchain stays in the image.
FROM $BASE AS base
USER root
RUN apt-get update \
 && apt-get install -y --no-install-recommends build-essential pkg-config \
 && rm -rf /var/lib/apt/lists/*
# Not in the home, which the user's volume hides. Crates and builds do go there, and so last.
COPY --from=toolchain /usr/local/rustup /opt/rustup
COPY --from=toolchain /usr/local/cargo/bin /opt/rust/bin
ENV RUSTUP_HOME=/opt/rustup PATH=/opt/rust/bin:$PATH

FROM base AS wheel
COPY . /sources
RUN /sources/scripts/package

FROM base
USER $NB_UID
RUN --mount=from=wheel,source=/sources/dist,target=/tmp/dist \
    python3 -m pip install --no-cache-dir /tmp/dist/*.whl
