package plan

// A known key can still carry a credential in its value. These checks are the second line, behind the table of keys.

import (
	"slices"
	"strings"
)

// masked takes the place of a token in a URL's path. The host stays, so that a tool does not turn to the public registry.
const masked = "left-out-by-box"

func withoutLogins(text string) string { return withoutBareLogins(withPlainURLs(text)) }

// withPlainURLs takes the user, the password, the query and any token in the path out of each URL in a text.
func withPlainURLs(text string) string {
	before, rest, found := strings.Cut(text, "://")
	if !found {
		return text
	}
	word := rest[:indexOrEnd(rest, " \t\r\n")]
	user, authority := "", word[:indexOrEnd(word, "/")]
	at := strings.LastIndex(authority, "@")
	if _, port, _ := strings.Cut(authority[:indexOrEnd(authority, `,|"'[`)], ":"); at < 0 && strings.Trim(port, "0123456789") != "" {
		at = strings.LastIndex(word, "@") // a password with a slash in it
	}
	if at >= 0 && strings.HasSuffix(before, "ssh") {
		user = word[:indexOrEnd(word, ":@")] + "@" // it is no secret, and selects the account
	}
	rest = rest[at+1:]
	end := indexOrEnd(rest, " \t\r\n,|\"'")
	address := rest[:indexOrEnd(rest[:end], "?#")]
	if strings.Contains(address, "://") {
		address = withPlainURLs(address) // a mirror that takes a whole URL as its path
	}
	if !strings.HasSuffix(before, "file") {
		address = withoutPathTokens(address)
	}
	return before + "://" + user + address + withPlainURLs(rest[end:])
}

// withoutPathTokens knows where conda, MyGet, packagecloud, Cloudsmith and Gemfury put a token.
func withoutPathTokens(address string) string {
	parts := strings.Split(address, "/")
	for i := 1; i < len(parts); i++ {
		isFirst := i == 1 && (parts[0] == "dl.cloudsmith.io" && parts[1] != "public" && parts[1] != "basic" ||
			strings.HasSuffix(parts[0], ".fury.io") && len(parts) > 2 && parts[2] != "")
		if parts[i] != "" && (isFirst || slices.Contains([]string{"t", "auth", "priv", "token"}, parts[i-1]) || looksRandom(parts[i])) {
			parts[i] = masked
		}
	}
	return strings.Join(parts, "/")
}

// withoutBareLogins takes the login out of USER:PASSWORD@HOST, which Go accepts with no scheme before it.
func withoutBareLogins(text string) string {
	if !strings.Contains(text, "@") {
		return text
	}
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(" \t\n,|\"'", r) }) {
		at := strings.LastIndex(word, "@")
		if at > 0 && strings.Contains(word[:at], ":") && !strings.Contains(word[:at], "://") && !strings.HasPrefix(word[at:], "@{") {
			text = strings.Replace(text, word, word[at+1:], 1)
		}
	}
	return text
}

var credentialWords = []string{"token", "passw", "passphrase", "secret", "credential", "authorization", "bearer", "apikey", "api-key", "api_key"}

// loginWords are programs and flags that are often given a login under no name.
var loginWords = []string{"curl ", "wget ", "sshpass", "pass=", "pass:", "-pass ", "key=", "openssl "}

// mayHoldCredential judges a command line.
func mayHoldCredential(command string) bool {
	if lower := strings.ToLower(command); containsAny(lower, credentialWords) || containsAny(lower, loginWords) {
		return true
	}
	// A program's path may have a hash in it, as in the Nix store.
	return slices.ContainsFunc(strings.Fields(command), func(word string) bool {
		return !strings.HasPrefix(strings.TrimLeft(word, `!"'`), "/") && looksRandom(word)
	})
}

// looksRandom finds a long run of letters and digits that has both.
func looksRandom(text string) bool {
	const shortestToken = 20
	for run := range strings.FieldsFuncSeq(text, func(r rune) bool { return !isAlphanumeric(r) }) {
		if len(run) >= shortestToken && strings.ContainsAny(run, "0123456789") && strings.Trim(run, "0123456789") != "" {
			return true
		}
	}
	return false
}

// knownJavaOptions keeps those for memory, modules and the locale. Any other -D may be a password.
func knownJavaOptions(options string) string {
	known := []string{"-Xm*", "-Xss*", "-XX:+*", "-XX:-*", "-XX:Max*", "--add-*=*", "-Dfile.encoding=*", "-Duser.language=*", "-Duser.country=*", "-Duser.timezone=*", "-Djava.awt.headless=*"}
	return strings.Join(slices.DeleteFunc(strings.Fields(options), func(option string) bool { return !matchesAny(known, option) }), " ")
}

func containsAny(text string, words []string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(text, word) })
}

func isAlphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}

func indexOrEnd(text, signs string) int {
	if i := strings.IndexAny(text, signs); i >= 0 {
		return i
	}
	return len(text)
}
