//! A packet socket for one EtherType, on all of a node's ports.

use std::io;
use std::mem::{size_of, zeroed};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use socket2::{Domain, Protocol, Socket, Type};

use super::inbox::{Inbox, enlarge_buffers};

pub struct FrameSocket {
    socket: Socket,
    ether_type: u16,
}

impl FrameSocket {
    pub fn open(ether_type: u16) -> io::Result<Self> {
        let socket = Socket::new(Domain::PACKET, Type::RAW, Some(Protocol::from(i32::from(ether_type.to_be()))))?;
        socket.set_nonblocking(true)?;
        enlarge_buffers(socket.as_fd())?;
        Ok(Self { socket, ether_type })
    }

    pub fn send(&self, device: u32, frame: &[u8]) -> io::Result<()> {
        // SAFETY: a plain C structure, for which all zeroes is a valid value.
        let mut address: libc::sockaddr_ll = unsafe { zeroed() };
        address.sll_family = libc::AF_PACKET as u16;
        address.sll_protocol = self.ether_type.to_be();
        address.sll_ifindex = device as i32;
        let (to, to_length) = ((&raw const address).cast(), size_of::<libc::sockaddr_ll>() as libc::socklen_t);
        // SAFETY: both pointers lead to memory of the stated length that outlives the call.
        let sent =
            unsafe { libc::sendto(self.socket.as_raw_fd(), frame.as_ptr().cast(), frame.len(), 0, to, to_length) };
        if sent < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }

    /// Passes each waiting frame to `each`, with the index of the device that received it.
    pub fn receive(&self, inbox: &mut Inbox, mut each: impl FnMut(u32, &[u8])) {
        inbox.drain(self.as_fd(), |message| each(message.device, message.bytes));
    }
}

impl AsFd for FrameSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
