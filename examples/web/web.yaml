# A web service behind nginx.
#
#   berth commit -f examples/web/web.yaml
#   examples/web/proxy.sh 127.0.0.1:8080 &
#   curl http://127.0.0.1:8080/
#
# Then change GREETING and commit again, or `berth drain` a node: every request is still answered.
apiVersion: berth.dev/v1
kind: Workload
metadata:
  name: web
spec:
  replicas: 3
  command: [berth, hello] # stands in for your server
  env:
    GREETING: Hello
  resources:
    ports:
      - name: http # berth picks the number, and passes it as $PORT_HTTP
  ready:
    http: {port: http, path: /} # the proxy hears of a task only once this passes
  stop:
    delay: 2s # after a task has left the endpoints, it serves this long, so that the proxy can catch up
