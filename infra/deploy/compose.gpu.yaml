# It needs NVIDIA's container toolkit on the host.
# A worker takes most of its card's memory, so each has a card of its own. A container with a name cannot be scaled.
services:
  worker:
    container_name: headstart-worker-on-gpu-0
    environment:
      HEADSTART_POOL_MB: ${HEADSTART_POOL_MB:-}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["0"], capabilities: [gpu]}

  # Started by --profile second-gpu. Copy it for each further card.
  second-worker:
    extends: {file: compose.yaml, service: worker}
    profiles: [second-gpu]
    container_name: headstart-worker-on-gpu-1
    environment:
      HEADSTART_POOL_MB: ${HEADSTART_POOL_MB:-}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["1"], capabilities: [gpu]}
