FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY libs libs
COPY services services
RUN python -m venv /opt/gputally && /opt/gputally/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/gputally /opt/gputally
# A new named volume takes its owner from the folder that it is first mounted on.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp gputally \
    && install -d -o gputally -g gputally /data /nats /nats/users \
        /nats/users/ingest-kubernetes /nats/users/ingest-htcondor /nats/users/accounting /nats/users/query
# ONLY_ENV: HTCondor's bindings take _CONDOR_* variables, and look for no configuration file.
ENV PATH=/opt/gputally/bin:$PATH CONDOR_CONFIG=ONLY_ENV PYTHONUNBUFFERED=1
USER 10001:10001
ENTRYPOINT ["gputally"]
CMD ["--help"]
