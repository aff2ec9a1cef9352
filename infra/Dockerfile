# One image for every function and the cleanup Job. Build it from the repository's root.
FROM python:3.12.13-slim@sha256:229a2c5bfa27522db7815ea81f9bed70af17ccb9de9fc7ad142b1877b5830d36

WORKDIR /app
COPY infra/image-requirements.txt ./
RUN pip install --no-cache-dir --require-hashes --requirement image-requirements.txt
COPY pyproject.toml README.md ./
COPY events ./events
COPY infra ./infra
COPY functions ./functions
RUN pip install --no-cache-dir --no-deps --no-build-isolation .
# The base image ships without bytecode and the file system is read-only at run time, so every
# cold start would compile the standard library again.
RUN python -m compileall -q -x '/(test|tests|lib2to3|site-packages)/' functions "$(python -c 'import os; print(os.path.dirname(os.__file__))')"

# Gunicorn writes under HOME.
ENV HOME=/tmp PYTHONUNBUFFERED=1
USER 65532:65532
# FUNCTION_TARGET and FUNCTION_SOURCE choose the function.
CMD ["python", "-m", "raywarden.platform.launch"]
