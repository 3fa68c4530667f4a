package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"box/sandbox"
)

const (
	// The clients renew a login only in its last five minutes.
	renewalWindow = 4 * time.Minute
	// renewalTime is how long a client has to renew, and the pause before it is tried again.
	renewalTime = time.Minute
	// rereadPause spaces the looks at a stored login, which the user's other sessions may renew at any time.
	rereadPause = 2 * time.Second
)

// login is how a client proves itself to its model.
type login struct {
	// variable can give the client this value, and names its placeholder. value is "" if the model asks for none.
	variable, value string
	// others lists the variables that can hold a login.
	others []string
	// standIn is the text of the client's loginFile, with the placeholder. With "", the variable holds that.
	standIn string
	// base is the URL of the model's API, if the settings give one. host is set if this login works nowhere else.
	base, host string
	// paths lists the only requests that a subscription's token is needed for.
	paths string

	// expires is zero unless the value has to be renewed. reread then returns the login as it is now, or nil.
	expires time.Time
	reread  func() (*login, error)

	// unsealable says why no placeholder can stand in, and pass lists the variables that such a login is made of.
	unsealable, pass string
}

func (l *login) placeholder() string { return sandbox.Placeholder(l.variable) }

func (l *login) expiresWithin(d time.Duration) bool {
	return !l.expires.IsZero() && time.Until(l.expires.Round(0)) < d
}

// fromVariable returns nil if the user has set none of the variables.
func (s *setUp) fromVariable(names ...string) *login {
	for _, name := range names {
		if value := strings.TrimSpace(s.variables[name]); value != "" {
			return &login{variable: name, value: value}
		}
	}
	return nil
}

// fromFile returns the login that parse finds in the client's loginFile, or nil.
func (s *setUp) fromFile(parse func(object) *login) (*login, error) {
	stored, err := readConfig(filepath.Join(s.folder, s.client.loginFile))
	if err != nil {
		return nil, fmt.Errorf("%s is damaged or cannot be read; to log in again, %s", filepath.Join(s.folder, s.client.loginFile), s.client.logIn)
	}
	l := parse(stored)
	if l.value == "" {
		return nil, nil
	}
	l.reread = func() (*login, error) { return s.fromFile(parse) }
	return l, nil
}

func (s *setUp) usableLogin() (*login, error) {
	l, err := s.client.findLogin(s)
	switch {
	case err != nil:
		return nil, err
	case l == nil:
		return nil, fmt.Errorf("%s is not logged in; to log in, %s", s.Name, s.client.logIn)
	case !l.expiresWithin(rereadPause):
		return l, nil
	}
	renewed, err := s.renew(context.Background(), l)
	if err != nil {
		return nil, fmt.Errorf("%s's login has expired, and %w; to log in again, %s", s.Name, err, s.client.logIn)
	}
	l.value, l.expires, l.standIn = renewed.value, renewed.expires, renewed.standIn
	return l, nil
}

// renew has the user's own client renew its login, on the host. A refresh token works only once, so box
// never uses or writes it: the client does, under its own locks, and is never stopped halfway.
func (s *setUp) renew(ctx context.Context, old *login) (*login, error) {
	client, timer := s.host.command(s.Name, strings.Fields(s.client.renew)...), s.host.command("sleep", fmt.Sprint(renewalTime.Seconds()))
	// Another login in a variable would keep it from touching the stored one.
	client.Env = slices.DeleteFunc(client.Env, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(old.others, name)
	})
	for name, value := range s.client.set {
		client.Env = append(client.Env, name+"="+value)
	}
	// Claude Code ends when its input does. A process of its own holds that open, in case box is killed meanwhile.
	input, held, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	client.Stdin, timer.Stdout = input, held
	if err = timer.Start(); err == nil {
		go timer.Wait() //nolint:errcheck // it is only reaped
		if err = client.Start(); err != nil {
			_ = timer.Process.Kill()
		}
	}
	if _, _ = input.Close(), held.Close(); err != nil {
		return nil, fmt.Errorf("its client cannot be run to renew it: %w", err)
	}
	ended := make(chan struct{})
	go func() { _ = client.Wait(); close(ended) }() // it exits with 0 when it fails, too
	ctx, cancel := context.WithTimeout(ctx, renewalTime)
	defer cancel()
	for hasEnded := false; ; {
		now, err := old.reread()
		isRenewed := now != nil && !now.expiresWithin(renewalWindow)
		// A client that is told that its refresh token is no good empties the login.
		if isRenewed || hasEnded || now == nil && err == nil {
			if _ = timer.Process.Kill(); isRenewed {
				return now, nil
			}
			return nil, errors.New("its client did not renew it")
		}
		select {
		case <-ended:
			hasEnded = true
		case <-ctx.Done():
			return nil, errors.New("its client did not renew it in time")
		case <-time.After(rereadPause / 40):
		}
	}
}

// KeepLogin gives l.Login the renewals of a login that expires, until ctx ends. failure then says why the last one failed, or is nil.
func (l *Launch) KeepLogin(ctx context.Context) (failure func() error) {
	if l.login.reread == nil || l.Login.Value == "" {
		return func() error { return nil }
	}
	renewed, result := make(chan string), make(chan error, 1)
	l.Login.Renewed = renewed
	go func() {
		var failed error
		var tried time.Time
		for current, ticks := l.login, time.Tick(rereadPause); ctx.Err() == nil; {
			next, _ := current.reread() // the client may be writing it
			if next != nil && next.expiresWithin(renewalWindow) && time.Since(tried) > renewalTime {
				next.others, tried = l.login.others, time.Now()
				if fresh, err := l.setUp.renew(ctx, next); err == nil {
					next = fresh
				} else if ctx.Err() == nil {
					failed = fmt.Errorf("%s's login was about to expire, and %w; to log in again, %s", l.setUp.Name, err, l.setUp.client.logIn)
				}
			}
			var send chan<- string
			if next != nil && next.variable == current.variable && next.value != current.value {
				send, failed = renewed, nil
			}
			select {
			case send <- cmp.Or(next, current).value:
				current = next
			case <-ticks:
			case <-ctx.Done():
			}
		}
		result <- failed
	}()
	return func() error { return <-result }
}

// inMilliseconds reads a time that JSON has as a number. It is zero for any other value.
func inMilliseconds(value any) time.Time {
	if number, isNumber := value.(float64); isNumber {
		return time.UnixMilli(int64(number))
	}
	return time.Time{}
}
