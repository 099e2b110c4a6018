# From the repository's root: docker build -f etc/Dockerfile .
# Copy your own app in place of etc/example.
FROM python:3.13-slim

COPY setup.py setup.cfg pyproject.toml README.md /src/
COPY resque_pool /src/resque_pool
COPY twisted /src/twisted
RUN pip install --no-cache-dir /src && rm -r /src && useradd --uid 1000 app

WORKDIR /app
COPY etc/example /app
USER 1000
ENV RESQUE_ENV=production RESQUE_POOL_REDIS=redis://redis:6379
# `docker stop` allows 10 s. For longer jobs, raise both its --time and this.
ENV RESQUE_POOL_STOP_TIMEOUT=7s

HEALTHCHECK CMD ["resque-pool", "status"]
# As PID 1 the pool reaps orphans itself, so it needs no init.
ENTRYPOINT ["resque-pool", "--term-graceful-wait"]
