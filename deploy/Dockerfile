# A worker for a shared cluster. From the repository's root:
#   docker build -f deploy/Dockerfile -t backout:0.1.0 .
# It has bash, git and ssh-keygen. Build your own image from it with the tools that your tasks call.

FROM python:3.11-slim-bookworm AS build
COPY . /source
RUN python -m venv /opt/backout \
 && /opt/backout/bin/pip install --no-cache-dir --constraint /source/requirements.lock /source

FROM python:3.11-slim-bookworm
RUN apt-get update \
 && apt-get install --yes --no-install-recommends git openssh-client tini \
 && rm -rf /var/lib/apt/lists/* \
 && groupadd --gid 10001 backout \
 && useradd --uid 10001 --gid backout --home-dir /var/lib/backout/user --no-create-home backout \
 && install -d -m 700 -o backout -g backout \
      /var/lib/backout /var/lib/backout/home /var/lib/backout/user /var/lib/backout/work \
 && ln -s /etc/backout/settings.toml /var/lib/backout/home/settings.toml
COPY --from=build /opt/backout /opt/backout

ENV PATH=/opt/backout/bin:$PATH \
    HOME=/var/lib/backout/user \
    BACKOUT_HOME=/var/lib/backout/home
USER 10001:10001
WORKDIR /var/lib/backout/work
VOLUME /var/lib/backout
EXPOSE 8080 9090
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s CMD ["python", "-c", \
  "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]

# tini reaps what steps leave behind, and passes SIGTERM to the worker alone.
ENTRYPOINT ["tini", "--", "backout", "worker", "--log-format=json", "--health=0.0.0.0:8080", "--metrics=0.0.0.0:9090"]
