package broker

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ApiVersions, versions 0 to 5, lists each request that is registered, with its versions. A client that asks
// in a later version is told which ones there are, and asks again.
//
// From version 3 it also gives the level of the feature transaction.version, by which clients know to follow KIP-890.
// From version 5 a client says which cluster and broker it expects, and must start afresh if this is another.
func init() { register(kmsg.ApiVersions, 0, 5, (*connection).apiVersions) }

func (c *connection) apiVersions(request *kmsg.ApiVersionsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.ApiVersionsResponse)
	switch {
	case (request.ClusterID == nil) != (request.NodeID == -1):
		response.ErrorCode = c.code("", refuse(kerr.InvalidRequest, "ApiVersions must name both a cluster and a broker, or neither"))
		return response
	case request.ClusterID != nil && (*request.ClusterID != c.ClusterID || request.NodeID != nodeID):
		response.ErrorCode = kerr.RebootstrapRequired.Code
		return response
	}
	for _, key := range slices.Sorted(maps.Keys(apis)) {
		response.ApiKeys = append(response.ApiKeys, versionsOf(key))
	}
	const feature, level = "transaction.version", 2
	response.SupportedFeatures = []kmsg.ApiVersionsResponseSupportedFeature{{Name: feature, MinVersion: level, MaxVersion: level}}
	response.FinalizedFeatures = []kmsg.ApiVersionsResponseFinalizedFeature{{Name: feature, MinVersionLevel: level, MaxVersionLevel: level}}
	response.FinalizedFeaturesEpoch = 1 // Clients ignore features that have no epoch.
	return response
}

func versionsOf(key kmsg.Key) kmsg.ApiVersionsResponseApiKey {
	return kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MinVersion: apis[key].least, MaxVersion: apis[key].most}
}

// unsupportedVersions answers a client that is too new, in version 0, so that it asks again.
func unsupportedVersions() kmsg.Response {
	return &kmsg.ApiVersionsResponse{ErrorCode: kerr.UnsupportedVersion.Code, ApiKeys: []kmsg.ApiVersionsResponseApiKey{versionsOf(kmsg.ApiVersions)}}
}
