package console

import "net/url"

// confirmForm is the button that makes a change. Only its POST request has "confirm=yes".
type confirmForm struct {
	Action, Label, CancelURL string
	Fields                   url.Values
	IsDestructive            bool
	Refusal                  error // why this user cannot make the change
}

// newConfirmForm returns a form that posts to the path of r. pairs alternates the names and values of its fields.
func (s *server) newConfirmForm(r *request, label, cancelURL string, pairs ...string) confirmForm {
	form := confirmForm{Action: r.buildURL(r.Path), Label: label, CancelURL: cancelURL, Fields: url.Values{}, Refusal: s.checkCanChange(r)}
	for i := 0; i+1 < len(pairs); i += 2 {
		form.Fields.Add(pairs[i], pairs[i+1])
	}
	return form
}

// confirmation describes a change that needs no preview.
type confirmation struct {
	Explanation string
	Facts       []fact
	Form        confirmForm
}

type fact struct{ Name, Value string }

func newConfirmPage(section, question string, c confirmation) *page {
	return newPage("confirm", section, question).withData(c)
}
