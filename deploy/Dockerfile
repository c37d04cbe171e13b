# One image for workers, the recorder, Flower, the API and planners. From the top folder:
#
#   docker build -f deploy/Dockerfile -t executor-pool .

ARG BASE=python:3.12-slim

FROM $BASE AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY executor_pool executor_pool
COPY planner_client planner_client
COPY deploy/app/requirements.txt ./
# With this set, bytecode is matched to its source by a hash, and not by a time that copying may round. It is 1980.
ENV SOURCE_DATE_EPOCH=315532800
RUN python -m venv --without-pip /opt/venv \
    && pip --python /opt/venv/bin/python install --no-cache-dir ".[postgres,accounts,api,mcp,code,files]" -r requirements.txt

FROM $BASE
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home pool \
    && install -d -o pool -g pool -m 700 /var/lib/pool-files
# The base has no bytecode for the standard library, and each health check would compile it again on a read-only root.
RUN python -m compileall -q -x 'site-packages|/tests?/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/venv /opt/venv
COPY --chown=10001:10001 deploy/app /app
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /app
USER 10001:10001
CMD ["executor-pool", "worker", "tools:registry"]
