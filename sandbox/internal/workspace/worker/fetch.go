package worker

import (
	"os"
	"time"

	"box/sandbox/internal/wire"
	"box/sandbox/internal/workspace/fetch"
)

// Fetch comes with the file that takes the contents. Its jail has ended, and is still open. Hurry ends it soon.
const Fetch wire.Method[FetchRequest, Fetched] = "fetch"

// fetchTime bounds the search, since a command can leave any number of files.
const fetchTime = 30 * time.Second

// FetchRequest is for one jail.
type FetchRequest struct {
	Jail    string
	Request fetch.Request
}

// Fetched answers Fetch.
type Fetched struct {
	Failure string
	Result  fetch.Result
}

func (j *jail) fetch(request fetch.Request, attached []*os.File) Fetched {
	defer wire.CloseAll(attached)
	began := time.Now()
	result, err := fetch.Do(request, append(attached, nil)[0], func() bool { return time.Since(began) > fetchTime || j.isLate() })
	return Fetched{describe(err), result}
}
