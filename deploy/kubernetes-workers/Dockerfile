# The plain image with torch, for torchrun. Build that one first.
FROM streamfm
USER 0
RUN pip install --no-cache-dir uv
COPY pyproject.toml uv.lock /src/
RUN UV_PROJECT_ENVIRONMENT=/opt/streamfm uv sync --project /src --frozen --extra torch --inexact --no-install-project --no-cache --compile-bytecode
USER 10001:10001
