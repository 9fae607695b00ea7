FROM python:3.13-slim

ENV PIP_NO_CACHE_DIR=1 \
    NUMBA_CACHE_DIR=/var/cache/opserve \
    OPSERVE_HOST=0.0.0.0 \
    OPSERVE_STORE=sqlite:////data/opserve.db

COPY pyproject.toml constraints.txt README.md hatch_build.py /src/
COPY opserve /src/opserve
COPY app /src/app
COPY ops /src/ops
COPY schemas /src/schemas
RUN pip install --constraint /src/constraints.txt /src \
    && useradd --uid 10001 --no-create-home opserve \
    && install --directory --owner opserve /data /var/cache/opserve

USER 10001
RUN opserve compile

VOLUME /data
EXPOSE 8000
# Kernels are compiled for the builder's processor. On another kind, the first start compiles them again.
HEALTHCHECK --interval=10s --timeout=5s --start-period=90s \
    CMD ["python", "-c", "import os, urllib.request as web; web.urlopen(f\"http://127.0.0.1:{os.getenv('OPSERVE_PORT', 8000)}/health/ready\")"]
ENTRYPOINT ["opserve"]
