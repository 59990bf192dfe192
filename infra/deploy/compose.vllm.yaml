# Runs the model on vLLM, with every card of the host. It needs NVIDIA's container toolkit there.
#   HEADSTART_MODEL=… HEADSTART_API_KEY=… docker compose --file infra/deploy/compose.yaml --file infra/deploy/compose.vllm.yaml up --build
services:
  vllm:
    image: vllm/vllm-openai:v0.36.0
    restart: unless-stopped
    command:
      - ${HEADSTART_MODEL:?set it to the id of a Hugging Face model}
      - --tensor-parallel-size=${CARDS:-1}
      - --enable-prefix-caching
      - --scheduling-policy=priority
      - --enable-prompt-tokens-details
    environment:
      HF_TOKEN:
    # Its processes for several cards talk through shared memory.
    ipc: host
    volumes: ["vllm:/root/.cache"]
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
      interval: 10s
      start_period: 60m
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

  worker:
    environment:
      HEADSTART_ENGINE: http://vllm:8000
    depends_on:
      vllm: {condition: service_healthy}

volumes:
  vllm:
