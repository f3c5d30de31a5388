# From the repository's root: docker build -f deploy/Dockerfile -t rtfed .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY shared shared
COPY client client
COPY server server
COPY simulations/rtfed_sim simulations/rtfed_sim
RUN python -m venv /opt/rtfed && /opt/rtfed/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
RUN useradd --uid 10001 --home-dir /state rtfed && install -d -o rtfed -m 0700 /state
COPY --from=build /opt/rtfed /opt/rtfed
ENV PATH=/opt/rtfed/bin:$PATH RTFED_HOME=/state/home
USER 10001
WORKDIR /state
VOLUME /state
ENTRYPOINT ["rtfed"]
CMD ["--help"]
