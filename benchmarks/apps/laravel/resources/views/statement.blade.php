@extends('layout')
@section('body')
<h1>Dear {{ $customer->name }},</h1>
<table>
@foreach ($customer->purchases as $purchase)
  <tr>
    <td>{{ $purchase->day->format('j M Y') }}</td>
    <td>{{ ucwords($purchase->product) }}</td>
    <td>{{ number_format($purchase->cents / 100, 2) }}</td>
  </tr>
@endforeach
</table>
@endsection
