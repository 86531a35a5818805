package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// DescribeUserSCRAMCredentials and AlterUserSCRAMCredentials, version 0, find no user, and refuse to add one.
// The four requests about delegation tokens are refused, as Kafka does on a connection with no login.
func init() {
	register(kmsg.DescribeUserSCRAMCredentials, 0, 0, (*connection).describeCredentials)
	register(kmsg.AlterUserSCRAMCredentials, 0, 0, (*connection).alterCredentials)
	register(kmsg.CreateDelegationToken, 0, 3, (*connection).createToken)
	register(kmsg.RenewDelegationToken, 0, 2, (*connection).renewToken)
	register(kmsg.ExpireDelegationToken, 0, 2, (*connection).expireToken)
	register(kmsg.DescribeDelegationToken, 0, 3, (*connection).describeTokens)
}

var (
	errNoCredential = refuse(kerr.ResourceNotFound, "topicfs has no SASL, so no user has a credential")
	errNoSCRAM      = refuse(kerr.UnsupportedSaslMechanism, "topicfs has no SASL, so it keeps no credentials")
	errNoTokens     = refuse(kerr.DelegationTokenRequestNotAllowed, "topicfs has no SASL, and so no delegation tokens")
)

// noTokenTime is each of the times of a token that was refused.
const noTokenTime = -1

func (*connection) describeCredentials(request *kmsg.DescribeUserSCRAMCredentialsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DescribeUserSCRAMCredentialsResponse)
	users, isRepeated := firstOfEach(request.Users, func(user kmsg.DescribeUserSCRAMCredentialsRequestUser) string { return user.Name })
	for _, user := range users {
		err := errNoCredential
		if isRepeated[user.Name] {
			err = refuse(kerr.DuplicateResource, "the request names the user more than once")
		}
		response.Results = append(response.Results, kmsg.DescribeUserSCRAMCredentialsResponseResult{User: user.Name, ErrorCode: codeOf(err), ErrorMessage: new(err.Error())})
	}
	return response
}

func (c *connection) alterCredentials(request *kmsg.AlterUserSCRAMCredentialsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.AlterUserSCRAMCredentialsResponse)
	isAnswered := map[string]bool{}
	answer := func(user string, err error) {
		if !isAnswered[user] {
			isAnswered[user] = true
			code, message := c.explain("", err)
			response.Results = append(response.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{User: user, ErrorCode: code, ErrorMessage: message})
		}
	}
	for _, deletion := range request.Deletions {
		answer(deletion.Name, errNoCredential)
	}
	for _, upsertion := range request.Upsertions {
		answer(upsertion.Name, errNoSCRAM)
	}
	return response
}

func (c *connection) createToken(request *kmsg.CreateDelegationTokenRequest) kmsg.Response {
	return &kmsg.CreateDelegationTokenResponse{
		Version: request.Version, ErrorCode: c.code("", errNoTokens),
		PrincipalType: "User", PrincipalName: "ANONYMOUS",
		TokenRequesterPrincipalType: "User", TokenRequesterPrincipalName: "ANONYMOUS",
		IssueTimestamp: noTokenTime, ExpiryTimestamp: noTokenTime, MaxTimestamp: noTokenTime,
	}
}

func (c *connection) renewToken(request *kmsg.RenewDelegationTokenRequest) kmsg.Response {
	return &kmsg.RenewDelegationTokenResponse{Version: request.Version, ErrorCode: c.code("", errNoTokens), ExpiryTimestamp: noTokenTime}
}

func (c *connection) expireToken(request *kmsg.ExpireDelegationTokenRequest) kmsg.Response {
	return &kmsg.ExpireDelegationTokenResponse{Version: request.Version, ErrorCode: c.code("", errNoTokens), ExpiryTimestamp: noTokenTime}
}

func (c *connection) describeTokens(request *kmsg.DescribeDelegationTokenRequest) kmsg.Response {
	return &kmsg.DescribeDelegationTokenResponse{Version: request.Version, ErrorCode: c.code("", errNoTokens)}
}
