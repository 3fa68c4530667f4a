package e2b

import (
	"cmp"
	"math"
	"net/http"
	"net/url"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"box/cmd/internal/serve/web"
	"box/policy"
)

func (r *record) state() string {
	if r.Paused {
		return "paused"
	}
	return "running"
}

func (a *API) cpuCount() int {
	if cpus := a.Ceiling.Limits.CPUs; cpus != policy.None {
		return min(int(math.Ceil(cpus)), runtime.NumCPU())
	}
	return runtime.NumCPU()
}

func (s *instance) describe(withTokens bool) any {
	r, limits, onTimeout := s.record.Load(), s.api.Ceiling.Limits, "kill"
	if r.AutoPause {
		onTimeout = "pause"
	}
	described := map[string]any{
		"sandboxID": s.id, "clientID": "box", "templateID": r.Template, "alias": r.Template, "domain": s.api.Domain, "envdVersion": envdVersion,
		"state": r.state(), "startedAt": r.Started.UTC(), "endAt": r.Ends.UTC(), "metadata": r.Metadata, "volumeMounts": []string{},
		"cpuCount": s.api.cpuCount(), "memoryMB": max(limits.Memory, 0) >> 20, "diskSizeMB": max(limits.Disk, 0) >> 20,
		"allowInternetAccess": r.Network.Internet, "network": r.Network, "lifecycle": map[string]any{"onTimeout": onTimeout, "autoResume": r.AutoResume},
	}
	if r.Metadata == nil {
		delete(described, "metadata")
	}
	if withTokens {
		described["envdAccessToken"], described["trafficAccessToken"] = r.Token, r.TrafficToken
	}
	return described
}

func (a *API) listSandboxes(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	wanted, err := url.ParseQuery(query.Get("metadata"))
	after, badTime := time.Parse(time.RFC3339, cmp.Or(query.Get("startedAfter"), "0001-01-01T00:00:00Z"))
	if err = cmp.Or(err, badTime); err != nil {
		return web.Errorf(http.StatusBadRequest, "the query is wrong: %v", err)
	}
	states := strings.Join(query["state"], ",")
	all := slices.DeleteFunc(a.list(a.sandboxes), func(s *instance) bool {
		r := s.record.Load()
		// Clients escape each key and value twice.
		for escaped := range wanted {
			key, _ := url.PathUnescape(escaped)
			value, _ := url.PathUnescape(wanted.Get(escaped))
			if has, found := r.Metadata[key]; !found || has != value {
				return true
			}
		}
		if states != "" && !strings.Contains(states, r.state()) || r.Started.Before(after) || cmp.Or(query.Get("template"), r.Template) != r.Template {
			return true
		}
		_, _, gone := a.find(s.id, http.StatusNotFound)
		return gone != nil
	})
	return replyWithPage(w, r, func(s *instance) any { return s.describe(false) }, all)
}

// replyWithPage takes the newest first. Its token is a place and not a count, so a removal between two pages skips nothing.
func replyWithPage(w http.ResponseWriter, r *http.Request, describe func(*instance) any, all []*instance) error {
	const mostListed = 100
	query, order := r.URL.Query(), 1
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(mostListed)))
	if err != nil || limit < 1 || limit > mostListed {
		return web.Errorf(http.StatusBadRequest, "the limit is from 1 to %d", mostListed)
	}
	if query.Get("order") == "asc" {
		order = -1
		slices.Reverse(all)
	}
	if last := query.Get("nextToken"); last != "" {
		all = slices.DeleteFunc(all, func(s *instance) bool { return strings.Compare(last, s.place) != order })
	}
	if len(all) > limit {
		all = all[:limit]
		w.Header().Set("X-Next-Token", all[limit-1].place)
	}
	page := []any{}
	for _, s := range all {
		page = append(page, describe(s))
	}
	return web.Reply(w, http.StatusOK, page)
}

// metrics measures when it is asked, since the server keeps no history.
func (a *API) metrics(w http.ResponseWriter, r *http.Request) error {
	// Clients round the end of their range, and choose it before they send it.
	const interval, slack = 100 * time.Millisecond, 5
	_, box, err := a.find(r.PathValue("id"), http.StatusNotFound)
	if err != nil {
		return err
	}
	now := time.Now()
	start, _ := strconv.ParseInt(r.URL.Query().Get("start"), 10, 64)
	if end, err := strconv.ParseInt(r.URL.Query().Get("end"), 10, 64); err == nil && end+slack < now.Unix() || start-slack > now.Unix() {
		return web.Reply(w, http.StatusOK, []any{})
	}
	before := box.Usage()
	time.Sleep(interval)
	used, limits := box.Usage(), a.Ceiling.Limits
	share := max(used.CPU-before.CPU, 0).Seconds() / time.Since(now).Seconds() / float64(a.cpuCount())
	return web.Reply(w, http.StatusOK, []any{map[string]any{
		"timestamp": now.UTC(), "timestampUnix": now.Unix(), "cpuCount": a.cpuCount(), "cpuUsedPct": min(100*share, 100),
		"memUsed": used.Memory, "memTotal": max(limits.Memory, 0), "memCache": 0, "diskUsed": used.Disk, "diskTotal": max(limits.Disk, 0),
	}})
}
