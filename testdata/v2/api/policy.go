// What the release of format 2 exported. This file never changes.
package policy

import (
	"net/netip"
	"time"
)

const (
	Apply         Mode = "apply"
	DefaultOrigin      = "default"
	Direct        Mode = "direct"
	Discard       Mode = "discard"
	DropCaches         = "drop"
	FileName           = "sandbox.toml"
	GVisor             = "gvisor"
	Hold          Mode = "hold"
	KeepCaches         = "project"
	Kill               = "kill"
	Namespaces         = "namespaces"
	None               = -1
	Truncate           = "truncate"
	VM                 = "vm"
	Wasm               = "wasm"
)

func Default() *Policy
func Discover(dir string) (Project, error)
func EscapeGlob(path string) string
func Load(file string) (*Policy, error)
func LoadOver(base *Policy, file string) (*Policy, error)
func LoadUser() (*Policy, error)
func ParseRules(list ...string) ([]Rule, error)
func ProtectedEntries() []string
func UserFile() string

type Commands struct {
	Deny []string
	Ask  []string
}

func (Commands) Judge(names []string, args []string) (pattern string, asks bool)

type Env struct {
	Pass []string
	Set  map[string]string
}

type Filesystem struct {
	Changes        Mode
	Read           []string
	Write          []string
	OptionalRead   []string
	OptionalWrite  []string
	Caches         string
	Hide           []string
	Protect        []string
	Unprotect      []string
	Check          []string
	ImageWorkspace string
	NoWorkspace    bool
}

func (Filesystem) ExpandGrants() (expanded Filesystem, warnings []string, err error)
func (Filesystem) OnHost() bool
func (Filesystem) Protects(path string) bool
func (Filesystem) AddsProtection(path string) bool
func (Filesystem) Unprotects(path string) bool
func (Filesystem) Hides(path string) bool

type HTTPRule struct {
	Host    string
	Methods []string
	Paths   []string
}

type Limits struct {
	Timeout  time.Duration
	CPUTime  time.Duration
	CPUs     float64
	Memory   int64
	Pids     int64
	Disk     int64
	Output   int64
	OnOutput string
	Strict   bool
}

func (Limits) Lifted() Limits

type Machine struct {
	Kernel  string
	Emulate bool
}

type Mode string

type Network struct {
	Allow   []string
	Deny    []string
	Ask     bool
	Publish []string
	HTTP    []HTTPRule
}

func (Network) WithPresetPaths() Network

type Policy struct {
	Limits     Limits
	Filesystem Filesystem
	Env        Env
	Network    Network
	Secrets    map[string]Secret
	Commands   Commands
	Syscalls   Syscalls
	VM         Machine
	Isolation  string
	Image      string
	User       string
	MultiUser  bool
	Seed       string
	Audit      bool
	Sign       string
}

func (*Policy) Set(name string, value any, dir string, origin string) error
func (*Policy) Settings() []Setting
func (*Policy) AllowOnly(items ...string) (*Policy, error)
func (*Policy) Validate() error
func (*Policy) SHA256() string
func (*Policy) Clone() *Policy
func (*Policy) Narrows(base *Policy, adjustable ...string) error
func (*Policy) Asks() []Setting
func (*Policy) IsUsersRule(rule string) bool

type Project struct {
	File       string
	Repository string
}

func (Project) Workspace(here string) string

type Rule struct {
	Name      string
	Wildcard  bool
	Addresses netip.Prefix
	Port      uint16
}

func (Rule) String() string
func (Rule) CoversName(name string) bool

type Secret struct {
	FromEnv  string
	FromFile string
	Hosts    []string
}

type Setting struct {
	Key    string
	Value  any
	Origin string
}

func (Setting) String() string

type Syscalls struct {
	Allow []string
	Deny  []string
}

type TrustStore struct {
	Dir string
}

func (TrustStore) Check(p *Policy) error
func (TrustStore) Trust(p *Policy) error

type UntrustedError struct {
	File      string
	Asks      []Setting
	Changed   bool
	Overrides string
}

func (*UntrustedError) Error() string
