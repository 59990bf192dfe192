# From the repository's root:
#   docker build --file infra/deploy/Dockerfile --tag headstart-worker .
#   docker build --file infra/deploy/Dockerfile --tag headstart-gateway --target gateway .

FROM python:3.12-slim AS wheel
COPY . /source
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheels /source

FROM python:3.12-slim AS gateway
RUN --mount=from=wheel,source=/wheels,target=/wheels pip install --no-cache-dir /wheels/*.whl \
    && useradd --create-home --uid 1000 headstart \
    && install --directory --owner headstart /data
# Beyond loopback, a server starts only with HEADSTART_API_KEY or the keys of a --config.
ENV HEADSTART_HOST=0.0.0.0 HEADSTART_PORT=8000 HEADSTART_LOG_FORMAT=json HEADSTART_DATA_DIR=/data
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=10m \
    CMD ["python", "-c", "import os, urllib.request as r; r.urlopen(f'http://127.0.0.1:{os.environ[\"HEADSTART_PORT\"]}/readyz')"]
USER 1000
ENTRYPOINT ["headstart"]
CMD ["gateway"]

FROM gateway AS worker
USER 0
# Both fast ways compile their kernels when they start. Triton also needs Python.h, which the base image has.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
# hadolint ignore=DL3013
RUN --mount=from=wheel,source=/wheels,target=/wheels pip install --no-cache-dir "$(echo /wheels/*.whl)[worker,notes,quantize,registry]"
ENV HF_HOME=/data/models XDG_CACHE_HOME=/data/cache TRITON_CACHE_DIR=/data/cache/triton
USER 1000
CMD ["serve"]
