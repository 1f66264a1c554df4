// Forwards UDP flows through ns-3 on given paths, and prints the packet-hops and the seconds that the run took.
//
// Input: the count of nodes, the count of cables and the seconds to send for; two node numbers for each cable; then
// for each flow its bits per second, its count of nodes, and those nodes.

#include <chrono>
#include <iostream>
#include <map>
#include <vector>

#include "ns3/applications-module.h"
#include "ns3/core-module.h"
#include "ns3/internet-module.h"
#include "ns3/point-to-point-module.h"

using namespace ns3;

namespace {
uint64_t hops = 0;

void CountHop(Ptr<const Packet>) { ++hops; }
}  // namespace

int main() {
  uint32_t nodeCount = 0, cableCount = 0;
  double seconds = 0;
  std::cin >> nodeCount >> cableCount >> seconds;
  NodeContainer nodes(nodeCount);
  InternetStackHelper stack;
  Ipv4StaticRoutingHelper routing;
  stack.SetIpv6StackInstall(false);
  stack.SetRoutingHelper(routing);
  stack.Install(nodes);

  PointToPointHelper cable;
  cable.SetDeviceAttribute("DataRate", StringValue("100Gbps"));
  cable.SetDeviceAttribute("Mtu", UintegerValue(9000));
  cable.SetChannelAttribute("Delay", StringValue("625ns"));
  cable.DisableFlowControl();
  std::map<std::pair<uint32_t, uint32_t>, uint32_t> interfaceToward;
  Ipv4AddressHelper addresses("10.0.0.0", "255.255.255.252");
  for (uint32_t made = 0, a = 0, b = 0; made < cableCount && std::cin >> a >> b; ++made) {
    NetDeviceContainer devices = cable.Install(nodes.Get(a), nodes.Get(b));
    Ipv4InterfaceContainer ends = addresses.Assign(devices);
    addresses.NewNetwork();
    interfaceToward[{a, b}] = ends.Get(0).second;
    interfaceToward[{b, a}] = ends.Get(1).second;
    for (uint32_t end : {0, 1}) devices.Get(end)->TraceConnectWithoutContext("PhyTxBegin", MakeCallback(&CountHop));
  }

  // Each flow has a destination address of its own, so that host routes pin its path.
  uint64_t rate = 0;
  for (uint32_t flow = 1, length = 0; std::cin >> rate >> length; ++flow) {
    std::vector<uint32_t> path(length);
    for (uint32_t& node : path) std::cin >> node;
    InetSocketAddress to(Ipv4Address(0x0b000000 + flow), flow);
    nodes.Get(path.back())->GetObject<Ipv4>()->AddAddress(1, Ipv4InterfaceAddress(to.GetIpv4(), "/32"));
    for (uint32_t hop = 0; hop + 1 < length; ++hop) {
      Ptr<Ipv4StaticRouting> table = routing.GetStaticRouting(nodes.Get(path[hop])->GetObject<Ipv4>());
      table->AddHostRouteTo(to.GetIpv4(), interfaceToward.at({path[hop], path[hop + 1]}));
    }
    PacketSinkHelper("ns3::UdpSocketFactory", to).Install(nodes.Get(path.back()));
    OnOffHelper sender("ns3::UdpSocketFactory", to);
    sender.SetConstantRate(DataRate(rate), 4096);
    sender.Install(nodes.Get(path.front())).Stop(Seconds(seconds));
  }

  const auto started = std::chrono::steady_clock::now();
  Simulator::Run();
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - started;
  std::cout << hops << ' ' << taken.count() << '\n';
}
