package cmd_test

import (
	"bufio"
	"os"
	"strconv"
	"strings"
	"testing"
)

const bulkClient = `import socket, sys, time
link, buffer = socket.create_connection((sys.argv[1], int(sys.argv[2]))), bytearray(1 << 20)
began, left = time.monotonic(), 4 << 30
link.sendall(sys.argv[3].encode() % left)
while left > 0: left -= link.recv_into(buffer) or sys.exit("cut off")
print(4096 / (time.monotonic() - began))`

// BenchmarkBulkTransfer downloads 4 GB. The client times it, so start-up is left out.
func BenchmarkBulkTransfer(b *testing.B) {
	if !inScene(b) {
		return
	}
	for _, way := range []struct{ name, port, request string }{{"tcp", "7001", "%d\n"}, {"port-80", "80", "GET /bulk?%d HTTP/1.1\r\nHost: localhost\r\n\r\n"}} {
		b.Run(way.name, func(b *testing.B) {
			s, job := newScratch(b), []string{"python3", "-c", bulkClient, "localhost", way.port, way.request}
			var speeds [2][]float64
			for range 7 {
				for i, prefix := range [][]string{{"box", "run", "-q", "--allow-net", "localhost:" + way.port, "--"}, nil} {
					output, err := s.command(append(prefix, job...)...).Output()
					must(b, err)
					speed, _ := strconv.ParseFloat(strings.TrimSpace(string(output)), 64)
					speeds[i] = append(speeds[i], speed)
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(speeds[0]), "box-MB/s")
			b.ReportMetric(median(speeds[1]), "peer-MB/s")
			b.ReportMetric(median(speeds[0])/median(speeds[1]), "ratio")
		})
	}
}

const manyClient = `import resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
links = [socket.create_connection(("many.test", int(sys.argv[1]))) for _ in range(1000)]
for link in links: link.sendall(sys.argv[2].encode())
for link in links:
    left = 32768
    while left > 0: left -= len(link.recv(65536)) or sys.exit("cut off")
print("open", flush=True)
sys.stdin.read()`

// BenchmarkManyConnections holds 1,000 open, each of which has carried 32 KB.
func BenchmarkManyConnections(b *testing.B) {
	if !inScene(b) {
		return
	}
	for _, way := range []struct{ name, port, request string }{{"tcp", "7002", strings.Repeat("x", 32768)}, {"port-80", "80", "GET /bulk?32768 HTTP/1.1\r\nHost: many.test\r\n\r\n"}} {
		b.Run(way.name, func(b *testing.B) {
			box := newScratch(b).command("box", "run", "-q", "--allow-net", "many.test:"+way.port, "--", "python3", "-c", manyClient, way.port, way.request)
			stdin, err := box.StdinPipe()
			must(b, err)
			stdout, err := box.StdoutPipe()
			must(b, err)
			box.Stderr = os.Stderr
			must(b, box.Start())
			_, err = bufio.NewReader(stdout).ReadString('\n')
			must(b, err)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(residentMB(b, box.Process.Pid), "resident-MB")
			must(b, stdin.Close())
			must(b, box.Wait())
		})
	}
}

func BenchmarkStartWithAllowlist(b *testing.B) {
	compare(b, newScratch(b), 60, 5, strings.Fields("box run -q --allow-net @pypi --allow-net @npm --allow-net localhost:5432 -- /bin/true"), boxed("/bin/true"))
}
