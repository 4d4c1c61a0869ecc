! On each of two ranks: 8 calls, which send 400 + 24 + 80 + 16 bytes. BINDING chooses one of the three.
program traffic
#if BINDING == 2008
  use mpi_f08
  implicit none
  type(MPI_Request) :: request
#elif BINDING == 90
  use mpi
  implicit none
  integer :: request
#else
  implicit none
  include 'mpif.h'
  integer :: request
#endif
  integer :: rank, error
  double precision :: out(50) = 0, in(50)

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Irecv(in, 50, MPI_DOUBLE_PRECISION, 1 - rank, 0, MPI_COMM_WORLD, request, error)
  call MPI_Send(out, 50, MPI_DOUBLE_PRECISION, 1 - rank, 0, MPI_COMM_WORLD, error)
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  call MPI_Allreduce(out, in, 3, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
  call MPI_Send_init(out, 10, MPI_DOUBLE_PRECISION, 1 - rank, 0, MPI_COMM_WORLD, request, error)
  call MPI_Start(request, error)
  call MPI_Recv(in, 50, MPI_DOUBLE_PRECISION, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, 2, MPI_DOUBLE_PRECISION, MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
end program
