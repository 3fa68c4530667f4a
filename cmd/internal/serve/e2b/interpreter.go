package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"box/cmd/internal/serve/web"
)

const mostCellMB = 16

// cellContext keeps its state from one cell to the next, in a kernel that starts with the first.
type cellContext struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Cwd      string `json:"cwd"`

	// made is zero for a language's default context.
	made time.Time
	// turn is taken by the cell that is running. It guards kernel and count.
	turn   chan struct{}
	kernel *kernel
	count  int
}

func interpreterCalls() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /execute", web.Handler(execute))
	mux.Handle("POST /contexts", web.Handler(createContext))
	mux.Handle("GET /contexts", web.Handler(listContexts))
	mux.Handle("POST /contexts/{id}/restart", web.Handler(resetContext))
	mux.Handle("DELETE /contexts/{id}", web.Handler(resetContext))
	return mux
}

// contextFor returns a context, which it makes if need be. With no id, that is the language's default one.
func (c *call) contextFor(id, language, cwd string) (*cellContext, error) {
	language = cmp.Or(map[string]string{"": "python", "js": "javascript"}[language], strings.ToLower(language))
	if _, known := kernelCommands[language]; !known {
		return nil, web.Errorf(http.StatusBadRequest, "box has no interpreter for %.40q; it has python, javascript and bash", language)
	}
	if int64(len(c.contexts.values())) >= mostTasks && id != "" {
		return nil, web.Errorf(http.StatusTooManyRequests, "the sandbox has %d contexts, which is the most", mostTasks)
	}
	x := &cellContext{ID: cmp.Or(id, "default-"+language), Language: language, Cwd: c.resolve(cwd), turn: make(chan struct{}, 1)}
	if id != "" {
		x.made = time.Now()
	}
	kept, _ := c.contexts.entries.LoadOrStore(x.ID, x)
	return kept.(*cellContext), nil
}

func (c *call) findContext(id string) (*cellContext, error) {
	if x, found := c.contexts.get(id); found {
		return x, nil
	}
	return nil, web.Errorf(http.StatusNotFound, "the sandbox has no context %.80q", id)
}

// listContexts has the oldest first. Clients expect two default ones from the start.
func listContexts(w http.ResponseWriter, r *http.Request) error {
	c := callOf(r.Context())
	for _, language := range []string{"python", "javascript"} {
		_, _ = c.contextFor("", language, "") // a default one cannot fail
	}
	all := c.contexts.values()
	slices.SortFunc(all, func(a, b *cellContext) int { return cmp.Or(a.made.Compare(b.made), strings.Compare(a.ID, b.ID)) })
	return web.Reply(w, http.StatusOK, all)
}

func createContext(w http.ResponseWriter, r *http.Request) error {
	var asked cellContext
	if err := web.ReadJSON(w, r, mostControlMB, &asked); err != nil {
		return err
	}
	x, err := callOf(r.Context()).contextFor(strings.ToLower(rand.Text()), asked.Language, asked.Cwd)
	if err != nil {
		return err
	}
	return web.Reply(w, http.StatusOK, x)
}

// resetContext ends a context's kernel, and for a DELETE the context too.
func resetContext(w http.ResponseWriter, r *http.Request) error {
	c := callOf(r.Context())
	x, err := c.findContext(r.PathValue("id"))
	if err != nil {
		return err
	}
	if r.Method == http.MethodDelete {
		c.contexts.entries.Delete(x.ID)
	}
	if k, isRunning := c.kernels.get(x); isRunning {
		k.kill()
	}
	if err := x.await(r.Context()); err != nil {
		return err
	}
	x.kernel, x.count = nil, 0
	<-x.turn
	return web.Reply(w, http.StatusNoContent, nil)
}

func (x *cellContext) await(ctx context.Context) error {
	select {
	case x.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func execute(w http.ResponseWriter, r *http.Request) error {
	var cell struct {
		Code      string            `json:"code"`
		ContextID string            `json:"context_id"`
		Language  string            `json:"language"`
		Env       map[string]string `json:"env_vars"`
	}
	c := callOf(r.Context())
	if err := web.ReadJSON(w, r, mostCellMB, &cell); err != nil {
		return err
	}
	if _, err := c.policyFor(cell.Env); err != nil || strings.ContainsRune(cell.Code, 0) {
		return cmp.Or(err, web.Errorf(http.StatusBadRequest, "the code holds a NUL character"))
	}
	x, err := c.findContext(cell.ContextID)
	if cell.ContextID == "" {
		x, err = c.contextFor("", cell.Language, "")
	}
	if err != nil {
		return err
	}
	// The client's timeout for the cell starts with the headers, and covers its wait for an earlier one.
	w.Header().Set("Content-Type", "application/x-ndjson")
	lines, control := json.NewEncoder(w), http.NewResponseController(w)
	_ = control.Flush()
	send := func(event any) { _, _ = lines.Encode(event), control.Flush() } // a client that has left interrupts the cell
	if x.await(r.Context()) != nil {
		return nil
	}
	defer func() { <-x.turn }()
	if kept, _ := c.contexts.get(x.ID); kept != x {
		send(errorEvent("KernelError", "the context was removed"))
		return nil
	}
	if x.kernel == nil || x.kernel.hasEnded() {
		if x.kernel, err = c.startKernel(x); err != nil {
			send(errorEvent("KernelError", err.Error()))
			return nil
		}
	}
	x.count++
	send(map[string]any{"type": "number_of_executions", "execution_count": x.count})
	if x.kernel.run(r.Context(), cell.Code, cell.Env, send); c.life.Err() != nil {
		panic(http.ErrAbortHandler) // by which the client knows that the sandbox is gone
	}
	return nil
}

func errorEvent(name, value string) any {
	return map[string]string{"type": "error", "name": name, "value": value, "traceback": ""}
}
