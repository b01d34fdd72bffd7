# Where pip runs. `make images` names an image that has this machine's pip settings; none of them reaches the result.
ARG BUILD_IMAGE=python:3.11-slim

FROM ${BUILD_IMAGE} AS environment
RUN python -m venv /opt/gputally
WORKDIR /src

FROM environment AS build
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY libs libs
COPY services services
RUN /opt/gputally/bin/pip install --no-cache-dir --quiet --no-deps --no-warn-script-location --root /installed . \
    && python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
        > requirements.txt

# A stage of their own, so that a change to gputally does not install them again.
FROM environment AS dependencies
COPY --from=build /src/requirements.txt /src/constraints.txt ./
RUN /opt/gputally/bin/pip install --no-cache-dir --quiet --constraint constraints.txt --requirement requirements.txt

FROM python:3.11-slim
# A new named volume takes its owner from the folder that it is first mounted on.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp gputally \
    && install -d -o gputally -g gputally /data /nats /nats/users \
        /nats/users/ingest-kubernetes /nats/users/ingest-htcondor /nats/users/accounting /nats/users/query \
        /nats/users/notifier /nats/users/ingest-slurm
# ONLY_ENV: HTCondor's bindings take _CONDOR_* variables, and look for no configuration file.
ENV PATH=/opt/gputally/bin:$PATH CONDOR_CONFIG=ONLY_ENV PYTHONUNBUFFERED=1
USER 10001:10001
ENTRYPOINT ["gputally"]
CMD ["--help"]
COPY --from=dependencies /opt/gputally /opt/gputally
COPY --from=build /installed/opt/gputally /opt/gputally
