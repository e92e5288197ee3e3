# From the repository's root: docker build -f k8s/Dockerfile -t warmgate:0.1.0 .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/warmgate && /opt/warmgate/bin/pip install --no-cache-dir /source

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home warmgate
COPY --from=build /opt/warmgate /opt/warmgate
ENV PATH=/opt/warmgate/bin:$PATH
USER 10001
WORKDIR /home/warmgate
EXPOSE 8080 8081
ENTRYPOINT ["warmgate"]
CMD ["--help"]
