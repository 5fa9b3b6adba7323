package console

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-mq/klamm/internal/admin/manage"
)

// noLogin stands for the mechanism of the console's connections, which do not log in.
const noLogin kadm.ScramMechanism = 0

func userRoutes() []route {
	const person = "M12 12a4 4 0 1 0 0-8 4 4 0 0 0 0 8zM4.5 21a7.5 7.5 0 0 1 15 0"
	return []route{
		{path: "users", title: "Users", icon: person, page: (*pageRequest).usersPage},
		{path: "create-user", under: "users", form: (*pageRequest).createUserForm, plan: (*pageRequest).createUser},
		{path: "change-password", under: "users", form: (*pageRequest).passwordForm, plan: (*pageRequest).changePassword},
		{path: "delete-user", under: "users", plan: (*pageRequest).deleteUser},
	}
}

type userRow struct{ Name, Mechanisms string }

// usersPage lists the users who log in with SCRAM.
func (r *pageRequest) usersPage() (any, error) {
	users, err := r.admin().DescribeUserSCRAMs(r.Context())
	if err != nil {
		return nil, err
	}
	var rows []userRow
	for _, user := range users {
		var mechanisms []string
		for _, credential := range user.CredInfos {
			mechanisms = append(mechanisms, credential.Mechanism.String())
		}
		slices.Sort(mechanisms)
		rows = append(rows, userRow{user.User, strings.Join(mechanisms, ", ")})
	}
	// A map has no order, and rows that sort alike must not change places at each refresh.
	slices.SortFunc(rows, func(a, b userRow) int { return strings.Compare(a.Name, b.Name) })
	return newTable(r, rows, tableSpec[userRow]{
		noun: "users", order: "name",
		columns: []column[userRow]{
			sortedColumn("Name", func(u userRow) string { return u.Name }),
			sortedColumn("Mechanisms", func(u userRow) string { return u.Mechanisms }),
			linkColumn[userRow]("Actions"),
		},
		search: func(u userRow) string { return u.Name },
	})
}

func passwordFields() []formField {
	return []formField{
		{Name: "password", Label: "Password", Kind: "password", Required: true},
		{Name: "again", Label: "The password once more", Kind: "password", Required: true},
	}
}

func (r *pageRequest) createUserForm() (*form, error) {
	return &form{
		Title: "Create a user", Submit: "Create", Back: "users",
		Intro:  "The user can log in with SCRAM-SHA-256 and SCRAM-SHA-512, on the listeners that offer them.",
		Fields: append([]formField{{Name: "name", Label: "Name", Required: true}}, passwordFields()...),
	}, nil
}

// createUser looks for the user first, since Kafka has one request both to create a user and to change the password.
func (r *pageRequest) createUser() (*change, error) {
	name := r.text("name")
	if name == "" {
		return nil, badField("name", "A user needs a name.")
	}
	users, err := r.admin().DescribeUserSCRAMs(r.Context())
	if err != nil {
		return nil, err
	}
	if _, exists := users[name]; exists {
		return nil, badField("name", "User %s exists already.", name)
	}
	return r.setPassword(name, "Created user "+name+".")
}

func (r *pageRequest) passwordForm() (*form, error) {
	return &form{
		Title: "Change the password of " + r.FormValue("name"), Submit: "Change the password", Back: "users", Fields: passwordFields(),
		Intro: "The old password stops working at once, so clients that have it cannot connect again.",
	}, nil
}

func (r *pageRequest) changePassword() (*change, error) {
	user, err := r.findUser(r.FormValue("name"))
	if err != nil {
		return nil, err
	}
	return r.setPassword(user.User, "Changed the password of user "+user.User+".")
}

// setPassword has no Question, whose page would have to hold the password.
func (r *pageRequest) setPassword(name, done string) (*change, error) {
	password := r.PostFormValue("password")
	switch {
	case password == "" || len(password) > manage.MaxPasswordBytes:
		return nil, badField("password", "The password must have 1 to %s bytes.", formatCount(manage.MaxPasswordBytes))
	case password != r.PostFormValue("again"):
		return nil, badField("password", "The two passwords differ.")
	}
	apply := func() error { return manage.SetPassword(r.Context(), r.admin(), name, password, noLogin) }
	return &change{apply: apply, done: done, Next: "users"}, nil
}

func (r *pageRequest) findUser(name string) (kadm.DescribedUserSCRAM, error) {
	users, err := r.admin().DescribeUserSCRAMs(r.Context())
	user, exists := users[name]
	if err == nil && !exists {
		err = statusError{http.StatusNotFound, fmt.Sprintf("There is no user %q.", name)}
	}
	return user, err
}

func (r *pageRequest) deleteUser() (*change, error) {
	user, err := r.findUser(r.FormValue("name"))
	if err != nil {
		return nil, err
	}
	planned := &change{
		Question: "Delete user " + user.User + "?", Confirm: "Delete the user",
		Notes: []string{"The user's connections are closed. The ACLs stay, and apply to any later user of that name."},
		apply: func() error { return manage.DeleteUser(r.Context(), r.admin(), user, noLogin) },
		done:  "Deleted user " + user.User + ".", Next: "users",
	}
	if user.User == r.user.Name {
		planned.Notes = append(planned.Notes, "That is you: you will not be able to log in again.")
		planned.Retype = user.User
	}
	return planned, nil
}
