# Three copies of a small web server. `berth hello` is built in, so nothing needs installing.
apiVersion: berth.dev/v1
kind: Workload
metadata:
  name: hello
spec:
  replicas: 3
  command: [berth, hello]
  env:
    GREETING: Hello
  resources:
    ports:
      - name: http # berth picks the number, and passes it as $PORT_HTTP
  ready:
    http: {port: http, path: /}
