# The stage. From the repository's root: docker build --file processor/Dockerfile --tag otel-deadline .
FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY otel_deadline otel_deadline
COPY processor/otel_deadline_processor processor/otel_deadline_processor
RUN python -m venv /opt/otel-deadline && /opt/otel-deadline/bin/pip install --no-cache-dir '.[postgres]'

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --no-create-home stage && install --directory --owner stage --group stage /data
COPY --from=build /opt/otel-deadline /opt/otel-deadline
ENV PATH=/opt/otel-deadline/bin:$PATH
# Off loopback, the stage starts only with OTEL_DEADLINE_WRITE_TOKEN and OTEL_DEADLINE_READ_TOKEN.
ENV OTEL_DEADLINE_HTTP=0.0.0.0:4318 OTEL_DEADLINE_GRPC=0.0.0.0:4317 OTEL_DEADLINE_DB=/data/otel-deadline.db
USER 10001:10001
VOLUME /data
EXPOSE 4317 4318
ENTRYPOINT ["otel-deadline"]
CMD ["serve"]
