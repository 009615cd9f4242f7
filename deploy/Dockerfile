# A Kubeflow notebook image with kale-rs. In the repository's root:
#
#   docker build -f deploy/Dockerfile -t registry.example/team-a/kale-rs-notebook .

ARG BASE=ghcr.io/kubeflow/kubeflow/notebook-servers/jupyter:v1.11.0

FROM rust:1.95-slim AS toolchain
RUN rustup component add rust-src

# Notebooks are compiled in the pod, so the toolchain stays in the image.
FROM $BASE AS base
USER root
RUN apt-get update \
 && apt-get install -y --no-install-recommends build-essential pkg-config \
 && rm -rf /var/lib/apt/lists/*
# Nothing goes in the home, which the user's volume hides.
COPY --from=toolchain /usr/local/rustup /opt/rustup
COPY --from=toolchain /usr/local/cargo/bin /opt/rust/bin
ENV RUSTUP_HOME=/opt/rustup PATH=/opt/rust/bin:$PATH

FROM base AS build
COPY . /sources
RUN /sources/scripts/package

FROM scratch AS wheel
COPY --from=build /sources/dist /dist

FROM base
# Kubeflow's images give the user the group 0, so that any user id can be used.
RUN install -d -o "$NB_UID" -g 0 -m 2775 /opt/kale-rs
USER $NB_UID
RUN --mount=from=wheel,source=/dist,target=/tmp/dist \
    python3 -m pip install --no-cache-dir /tmp/dist/*.whl
# With the runtime and candle built here, a user's first run compiles only the notebook.
ENV KALE_CACHE_DIR=/opt/kale-rs/cache CARGO_HOME=/opt/kale-rs/cargo
RUN --mount=source=notebooks,target=/tmp/notebooks \
    umask 002 \
 && mkdir /tmp/warm && cd /tmp/warm \
 && for name in quickstart fashion_mnist; do \
        cp "/tmp/notebooks/$name.ipynb" . && kale-rs compile "$name.ipynb" || exit; \
    done \
 && rm -r /tmp/warm
