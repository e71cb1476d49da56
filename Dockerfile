FROM python:3.11-slim AS build
ENV PATH=/opt/adbandit/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python -m venv /opt/adbandit
WORKDIR /source
# PyTorch's own CPU build: the usual one for Linux brings gigabytes of CUDA.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY constraints.txt .
RUN pip install --no-deps --index-url "$TORCH_INDEX" --constraint constraints.txt torch
COPY . .
RUN pip install --constraint constraints.txt .

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home adbandit && install -d -o adbandit -g adbandit /data
COPY --from=build /opt/adbandit /opt/adbandit
ENV PATH=/opt/adbandit/bin:$PATH PYTHONUNBUFFERED=1 ADBANDIT_DATA_DIR=/data ADBANDIT_HOST=0.0.0.0
USER 10001
WORKDIR /data
EXPOSE 8000
ENTRYPOINT ["adbandit"]
CMD ["serve"]
