/* Takes SEND messages on Soft-RoCE, as the queue pair that labctl's first stream talks to.
 * Arguments: its own address, the sender's, and how many messages. */
#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { OWN_PAIR = 0x100, SENDERS_PAIR = 0x101, MOST_MESSAGES = 64, ROOM = 65536 };

#define NEED(condition) do { if (!(condition)) { perror(#condition); exit(1); } } while (0)

static union ibv_gid gid_of(const char *address) {
    union ibv_gid gid = {.raw = {[10] = 0xff, [11] = 0xff}};
    NEED(inet_pton(AF_INET, address, gid.raw + 12) == 1);
    return gid;
}

static int index_of(struct ibv_context *device, union ibv_gid wanted) {
    for (int index = 0;; index++) {
        union ibv_gid gid;
        NEED(ibv_query_gid(device, 1, index, &gid) == 0);
        if (gid.global.interface_id == wanted.global.interface_id) return index;
    }
}

int main(int count, char **arguments) {
    static char memory[MOST_MESSAGES][ROOM];
    NEED(count == 4);
    alarm(180);
    setlinebuf(stdout);
    struct ibv_device **devices = ibv_get_device_list(NULL);
    NEED(devices && devices[0]);
    struct ibv_context *device = ibv_open_device(devices[0]);
    NEED(device);
    struct ibv_pd *domain = ibv_alloc_pd(device);
    struct ibv_cq *completions = ibv_create_cq(device, MOST_MESSAGES, NULL, NULL, 0);
    struct ibv_mr *region = ibv_reg_mr(domain, memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE);
    NEED(completions && region);

    /* The kernel hands the numbers out in order. */
    struct ibv_qp *pair;
    do {
        struct ibv_qp_init_attr wish = {
            .send_cq = completions, .recv_cq = completions, .qp_type = IBV_QPT_RC, .cap = {1, MOST_MESSAGES, 1, 1, 0}};
        pair = ibv_create_qp(domain, &wish);
        NEED(pair && pair->qp_num <= OWN_PAIR);
    } while (pair->qp_num != OWN_PAIR);

    struct ibv_qp_attr state = {.qp_state = IBV_QPS_INIT, .port_num = 1};
    NEED(ibv_modify_qp(pair, &state, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) == 0);
    for (int nth = 0; nth < MOST_MESSAGES; nth++) {
        struct ibv_sge room = {(uintptr_t)memory[nth], ROOM, region->lkey};
        struct ibv_recv_wr request = {.sg_list = &room, .num_sge = 1}, *refused;
        NEED(ibv_post_recv(pair, &request, &refused) == 0);
    }
    state = (struct ibv_qp_attr){
        .qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_4096, .dest_qp_num = SENDERS_PAIR, .max_dest_rd_atomic = 1,
        .ah_attr = {.is_global = 1, .port_num = 1,
                    .grh = {.dgid = gid_of(arguments[2]), .sgid_index = index_of(device, gid_of(arguments[1])), .hop_limit = 64}}};
    NEED(ibv_modify_qp(pair, &state, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) == 0);
    puts("ready");

    for (int left = atoi(arguments[3]); left > 0; usleep(10000)) {
        struct ibv_wc done;
        if (ibv_poll_cq(completions, 1, &done) == 1) {
            NEED(done.status == IBV_WC_SUCCESS);
            printf("message of %u bytes\n", done.byte_len);
            left--;
        }
    }
    return 0;
}
