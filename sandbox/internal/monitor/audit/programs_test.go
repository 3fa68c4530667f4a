package audit

import "testing"

func TestQuestionsEndAfterFiftyRefusals(t *testing.T) {
	asked, answer := 0, true
	a := &Auditor{Ask: func(string) bool { asked++; return answer }}
	for _, answer = range []bool{true, false} {
		for range 100 {
			if a.mayRun("touch x") != answer {
				t.Fatalf("question %d did not give its answer", asked)
			}
		}
	}
	if answer = true; a.mayRun("touch x") || asked != 150 {
		t.Errorf("%d questions, want 100 that were allowed and 50 that were not", asked)
	}
}
