package supervisor

import (
	"bytes"
	"encoding/gob"
	"encoding/json"
)

// outcomeFields is an Outcome without its methods.
type outcomeFields Outcome

// exactOutcome is an Outcome in a Report. JSON would rewrite bytes that are not UTF-8, so if
// there are any, Texts has the fields that can hold the command's bytes again, as gob.
type exactOutcome struct {
	*outcomeFields
	Texts []byte `json:",omitempty"`
}

func (o *Outcome) texts() *Outcome {
	return &Outcome{Failure: o.Failure, Warnings: o.Warnings, Denied: o.Denied, Network: o.Network, Audit: o.Audit, Fetched: o.Fetched, Dropped: o.Dropped, Stale: o.Stale, Unmatched: o.Unmatched}
}

// MarshalJSON implements json.Marshaler.
func (o *Outcome) MarshalJSON() ([]byte, error) {
	encoded, err := json.Marshal((*outcomeFields)(o))
	if err != nil || !bytes.Contains(encoded, []byte(`\ufffd`)) { // guard: an outcome has the exact bytes
		return encoded, err
	}
	var texts bytes.Buffer
	if err := gob.NewEncoder(&texts).Encode(o.texts()); err != nil {
		return nil, err
	}
	return json.Marshal(exactOutcome{(*outcomeFields)(o), texts.Bytes()})
}

// UnmarshalJSON implements json.Unmarshaler.
func (o *Outcome) UnmarshalJSON(encoded []byte) error {
	exact := exactOutcome{outcomeFields: (*outcomeFields)(o)}
	if err := json.Unmarshal(encoded, &exact); err != nil || exact.Texts == nil {
		return err
	}
	return gob.NewDecoder(bytes.NewReader(exact.Texts)).Decode(o) // it leaves the other fields alone
}
