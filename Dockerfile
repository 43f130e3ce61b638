FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY runner runner
COPY workers workers
RUN python -m venv /opt/tokenfloor && /opt/tokenfloor/bin/pip install --no-cache-dir '.[bedrock]'

FROM python:3.12-slim
RUN useradd --uid 10001 --create-home tokenfloor && install -d -o tokenfloor -m 700 /var/lib/tokenfloor
COPY --from=build /opt/tokenfloor /opt/tokenfloor
ENV PATH=/opt/tokenfloor/bin:$PATH TOKENFLOOR_HOME=/var/lib/tokenfloor PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/tokenfloor
CMD ["tokenfloor", "--help"]
