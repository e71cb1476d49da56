FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv && python -m venv --without-pip /opt/adbandit
WORKDIR /source
COPY . .
# PyTorch's own CPU build: the usual one for Linux brings gigabytes of CUDA.
RUN uv pip install --no-cache --compile-bytecode --python /opt/adbandit/bin/python \
    --torch-backend cpu --constraint constraints.txt .

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home adbandit && install -d -o adbandit -g adbandit /data
COPY --from=build /opt/adbandit /opt/adbandit
ENV PATH=/opt/adbandit/bin:$PATH PYTHONUNBUFFERED=1 ADBANDIT_DATA_DIR=/data ADBANDIT_HOST=0.0.0.0
USER 10001
WORKDIR /data
EXPOSE 8000
ENTRYPOINT ["adbandit"]
CMD ["serve"]
