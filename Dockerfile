# docker build --target cpu -t quire .
# docker build --target cuda -t quire:cuda .
#
# The two targets take the steps of docs/installing.md from different bases: the build has a CUDA backend if it
# finds nvcc.

FROM nvidia/cuda:13.0.2-devel-ubuntu24.04 AS build-cuda
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl g++
WORKDIR /opt/quire
COPY . .
RUN tools/setup && export PATH=$PWD/.deps/bin:$PATH \
    && cmake --preset archive && cmake --build --preset archive \
    && cmake --install build-archive --prefix /opt/installed --strip

FROM nvidia/cuda:13.0.2-runtime-ubuntu24.04 AS cuda
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -r /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home quire && install -d -o quire /home/quire/.cache \
    && ln -s /usr/local/share/quire/configs /home/quire
COPY --from=build-cuda /opt/installed /usr/local
# One volume then keeps the models, the tuning record, and what the driver compiles from PTX.
ENV XDG_CACHE_HOME=/home/quire/.cache CUDA_CACHE_PATH=/home/quire/.cache/cuda
USER 10001
WORKDIR /home/quire
EXPOSE 8000
HEALTHCHECK --start-period=30m CMD ["curl", "-fsS", "http://127.0.0.1:8000/health"]
ENTRYPOINT ["quire", "serve", "--host", "0.0.0.0"]

FROM debian:12-slim AS build-cpu
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl g++
WORKDIR /opt/quire
COPY . .
RUN tools/setup && export PATH=$PWD/.deps/bin:$PATH \
    && cmake --preset release && cmake --build --preset install \
    && cmake --install build --prefix /opt/installed --strip

FROM debian:12-slim AS cpu
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -r /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home quire && install -d -o quire /home/quire/.cache \
    && ln -s /usr/local/share/quire/configs /home/quire
COPY --from=build-cpu /opt/installed /usr/local
USER 10001
WORKDIR /home/quire
EXPOSE 8000
HEALTHCHECK --start-period=30m CMD ["curl", "-fsS", "http://127.0.0.1:8000/health"]
ENTRYPOINT ["quire", "serve", "--host", "0.0.0.0"]
