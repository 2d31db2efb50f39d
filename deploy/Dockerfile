# From the repository's root: docker build -f deploy/Dockerfile -t streamfm .
FROM python:3.11-slim-bookworm AS build
RUN pip install --no-cache-dir uv
# A read-only root could not keep the bytecode later.
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
COPY pyproject.toml uv.lock README.md /src/
COPY streamfm /src/streamfm
RUN UV_PROJECT_ENVIRONMENT=/opt/streamfm uv sync --project /src --locked --no-editable

FROM python:3.11-slim-bookworm
COPY --from=build /opt/streamfm /opt/streamfm
# A new volume takes its owner from the folder that it covers.
RUN install -d -o 10001 -g 10001 /store /var/cache/streamfm /var/lib/streamfm
# Kernels go to /var/cache/streamfm. They are not built in, since they are compiled for the processor that runs them.
# Rejected records go to /var/lib/streamfm.
ENV XDG_CACHE_HOME=/var/cache XDG_STATE_HOME=/var/lib HOME=/nonexistent
ENV PATH=/opt/streamfm/bin:$PATH
USER 10001:10001
EXPOSE 8400 8401
ENTRYPOINT ["streamfm"]
CMD ["--help"]
