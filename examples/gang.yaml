# A gang: three tasks that are placed together or not at all, as distributed training needs.
# Each sends a number to index 0, which adds them up.
#
#   berth commit -f examples/gang.yaml
#   berth logs -f gang
apiVersion: berth.dev/v1
kind: Workload
metadata:
  name: gang
spec:
  mode: Batch
  replicas: 3
  placement: {gang: true}
  restart: {policy: OnFailure, maxRetries: 2} # if one task fails, all three start again
  timeout: 5m
  resources:
    ports:
      - name: sum # every task learns index 0's, as $BERTH_MAIN_PORT_SUM
  # For PyTorch, the same variables make the command:
  #   [torchrun, --nnodes=$(BERTH_REPLICAS), --node-rank=$(BERTH_INDEX),
  #    --master-addr=$(BERTH_MAIN_ADDRESS), --master-port=$(BERTH_MAIN_PORT_SUM), train.py]
  command: [python3, sum.py]
  files:
    sum.py: |
      import os, socket, time

      index, size = int(os.environ["BERTH_INDEX"]), int(os.environ["BERTH_REPLICAS"])
      main = os.environ["BERTH_MAIN_ADDRESS"], int(os.environ["BERTH_MAIN_PORT_SUM"])
      number = 10**index

      if index == 0:
          server = socket.create_server(main)
          for _ in range(size - 1):
              peer, _ = server.accept()
              number += int(peer.makefile().read())
          print(f"the sum from {size} tasks is {number}")
      else:
          while True:
              try:
                  peer = socket.create_connection(main)
                  break
              except ConnectionRefusedError:  # index 0 is not listening yet
                  time.sleep(0.1)
          peer.sendall(str(number).encode())
          print(f"sent {number} to {main[0]}:{main[1]}")
