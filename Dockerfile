FROM python:3.15.1-slim-trixie AS base

FROM base AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /src
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev
RUN pip install hatchling==1.33.0 mypy==2.5.0 setuptools==84.2.1 && python -m venv --without-pip /opt/relay
COPY deploy/requirements.txt deploy/
RUN pip --python /opt/relay install --no-deps --only-binary :all: -r deploy/requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY deploy/compile.py deploy/
COPY relay relay
# Without an index, a dependency that requirements.txt does not pin fails the build.
RUN hatchling build --target wheel && pip --python /opt/relay install --no-index "$(echo dist/*.whl)[postgres,otel]"

FROM base
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/relay --shell /usr/sbin/nologin relay \
    && install -d -o 10001 -g 10001 -m 0700 /var/lib/relay
COPY --from=build /opt/relay /opt/relay
# The default ledger is $XDG_DATA_HOME/relay/ledger.db.
ENV PATH=/opt/relay/bin:$PATH XDG_DATA_HOME=/var/lib
# A number, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
VOLUME /var/lib/relay
EXPOSE 8787
# http.client, because urllib would send the probe to HTTP_PROXY.
HEALTHCHECK --interval=10s --timeout=5s --start-period=20s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8787, timeout=4); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["relay", "serve", "--host", "0.0.0.0"]
