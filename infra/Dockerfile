# One image for every function and the cleanup Job. `make image` builds it.
ARG BASE=python:3.12.13-slim@sha256:229a2c5bfa27522db7815ea81f9bed70af17ccb9de9fc7ad142b1877b5830d36

FROM $BASE AS build
WORKDIR /source
COPY infra/image-requirements.txt ./
# Of kubernetes, the asynchronous copy and the typed APIs are never imported, and are half the size.
RUN python -m venv /opt/raywarden && cd /opt/raywarden && \
    bin/pip install --no-cache-dir --no-compile --require-hashes --requirement /source/image-requirements.txt && \
    cd lib/python3*/site-packages/kubernetes && rm -r aio client/api client/models/*_*[a-z].py
COPY pyproject.toml README.md ./
COPY events ./events
COPY infra ./infra
COPY functions ./functions
RUN /opt/raywarden/bin/pip install --no-cache-dir --no-deps --no-build-isolation . && \
    /opt/raywarden/bin/pip uninstall --yes hatchling pip && \
    python -m compileall -q -j 0 /opt/raywarden/lib

FROM $BASE
COPY --from=build /opt/raywarden /opt/raywarden
# The base image ships without bytecode and the file system is read-only at run time, so every
# cold start would compile the standard library again.
RUN python -m compileall -q -j 0 -x '/(test|tests|idlelib|lib2to3|site-packages)/' /usr/local/lib/python3*/ && \
    ln -s /opt/raywarden/lib/python3*/site-packages/raywarden/bundled /app
WORKDIR /app
# Gunicorn writes under HOME.
ENV HOME=/tmp PATH=/opt/raywarden/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
# FUNCTION_TARGET and FUNCTION_SOURCE choose the function.
CMD ["python", "-m", "raywarden.platform.launch"]
