# From the repository's root: docker build -f k8s/Dockerfile -t warmgate:0.1.0 .
# BASE needs `python` 3.11 or newer with venv, `useradd`, and certificate authorities.
ARG BASE=python:3.11-slim

FROM $BASE AS build
COPY . /source
RUN python -m venv /opt/warmgate && /opt/warmgate/bin/pip install --no-cache-dir "/source[tracing]"

FROM $BASE
RUN useradd --uid 10001 --create-home warmgate
COPY --from=build /opt/warmgate /opt/warmgate
ENV PATH=/opt/warmgate/bin:$PATH
USER 10001
WORKDIR /home/warmgate
EXPOSE 8080 8081
ENTRYPOINT ["warmgate"]
CMD ["--help"]
